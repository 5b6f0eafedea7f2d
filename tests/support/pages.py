"""An HTML report, as a parser sees it."""

from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.source = path.read_text(encoding="utf-8")
        self.text, self.tags, self.attributes, self.headline = "", set(), [], None
        self._starts_at = 0
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes
        if tag == "h1":
            self._starts_at = len(self.text)

    def handle_endtag(self, tag):
        if tag == "h1" and self.headline is None:
            self.headline = self.text[self._starts_at :]

    def handle_data(self, data):
        self.text += data

    @property
    def is_inert(self):
        """Whether it runs nothing and fetches nothing."""
        return not (
            self.tags & {"script", "img", "link", "iframe", "object"}
            or any(name.startswith("on") or name == "src" for name, _ in self.attributes)
            or any(name == "href" and value[0] != "#" for name, value in self.attributes)
            or "url(" in self.source
            or "\x1b" in self.source
        )
