import java.util.ArrayDeque;

/** Usage: java Sessions KEPT. Opens sessions at 2 MB/s among garbage, and keeps the last KEPT. */
public class Sessions {
    static final ArrayDeque<byte[]> open = new ArrayDeque<>();
    static volatile byte[] garbage;

    public static void main(String[] arguments) throws Exception {
        int kept = Integer.parseInt(arguments[0]);
        System.out.println("ready");
        long start = System.nanoTime();
        for (long count = 0; System.in.available() == 0; Thread.sleep(10)) {
            for (; count < (System.nanoTime() - start) / 5_000_000; count++) {
                open.add(new byte[10_000]);
                if (open.size() > kept) open.remove();
                for (int n = 0; n < 20; n++) garbage = new byte[10_000];
            }
        }
    }
}
