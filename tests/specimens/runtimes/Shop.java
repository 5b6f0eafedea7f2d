import java.util.*;

/** Handles 100 orders a second and makes garbage, until its input closes. */
public class Shop {
    static class Order {
        final List<byte[]> lines = new ArrayList<>();

        Order() {
            lines.add(new byte[20_000]); // leaks
        }
    }

    static class Ledger {
        final Map<Integer, Order> orders = new HashMap<>();
    }

    static final Ledger ledger = new Ledger();
    static final List<java.util.zip.Deflater> deflaters = new ArrayList<>();
    static byte[] garbage;

    static void handle(String mode, int number) {
        if (mode.equals("native")) {
            if (number % 10 == 0) deflaters.add(new java.util.zip.Deflater());
            return;
        }
        Order order = new Order(); // First, since a map on the stack hides the field that holds it.
        ledger.orders.put(number, order);
        if (mode.equals("cache")) ledger.orders.remove(number - 500);
        garbage = new byte[50_000];
    }

    public static void main(String[] arguments) throws Exception {
        int number = 0;
        while (number < 500) handle(arguments[0], number++);
        new Thread(() -> {
            try (Scanner input = new Scanner(System.in)) {
                while (input.hasNextLine()) System.out.println(input.nextLine());
            }
            System.exit(0);
        }).start();
        System.out.println("ready");
        while (!arguments[0].equals("stopped")) {
            handle(arguments[0], number++);
            Thread.sleep(10);
        }
    }
}
