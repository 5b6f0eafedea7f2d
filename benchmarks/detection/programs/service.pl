# Arguments: entries that a hash may hold (0 for no bound), and new entries each half second.
use strict;
my ($bound, $count) = @ARGV;
my (%sessions, $serial);
while (1) {
    for (1 .. $count) {
        $sessions{ ++$serial } = { name => "x" x (100 + rand 200) };
        delete $sessions{ $serial - $bound } if $bound;
    }
    select undef, undef, undef, 0.5;
}
