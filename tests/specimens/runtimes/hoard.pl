# Keeps 200 strings a second, until its input closes.
$| = 1;
print "ready\n";
vec(my $input, 0, 1) = 1;
my @kept;
push @kept, "x" x 2000 until select(my $ready = $input, undef, undef, 0.005);
