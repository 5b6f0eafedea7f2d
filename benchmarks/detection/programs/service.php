<?php
// Arguments: sessions opened each half second, and how many stay open (0 for all).
[, $count, $bound] = $argv;
for ($serial = 0, $sessions = [];; usleep(500000)) {
    for ($i = 0; $i < $count; $i++) {
        $sessions["s" . ++$serial] = ["token" => random_bytes(rand(100, 500))];
        if ($bound) unset($sessions["s" . ($serial - $bound)]);
    }
}
