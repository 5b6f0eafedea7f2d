import pytest

from memwatchdog.model.phrases import pod_to_add


@pytest.mark.parametrize(
    ("service", "added"), [("shop/web/app", ""), ("front", "web"), ("webshop", "web")]
)
def test_a_pod_is_named_unless_the_service_is_named_for_it(service, added):
    assert pod_to_add(service, [("namespace", "shop"), ("pod", "web")]) == added
    assert pod_to_add(service, []) == ""
