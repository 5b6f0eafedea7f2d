import java.util.ArrayDeque;
import java.util.ArrayList;

/** Arguments: bytes kept for ever each second, entries in a bounded queue, garbage each second. */
public class Service {
    static volatile Object sink;

    public static void main(String[] args) throws InterruptedException {
        int leak = Integer.parseInt(args[0]), bound = Integer.parseInt(args[1]);
        int garbage = Integer.parseInt(args[2]);
        var kept = new ArrayList<byte[]>();
        var queue = new ArrayDeque<byte[]>();
        while (true) {
            for (int i = 0; i < leak / 2000; i++) kept.add(new byte[980]);
            for (int i = 0; i < garbage / 8192; i++) sink = new byte[4096];
            for (int i = 0; i < 100; i++) queue.add(new byte[1000]);
            while (queue.size() > bound) queue.remove();
            Thread.sleep(500);
        }
    }
}
