# Writes a log, parses it and sums it up by user.
use strict;

for my $round (1 .. 2) {
    my @lines = map { sprintf "user%d GET /page/%d?size=%d", $_ * 7919 % 5000, $_, $_ % 977 } 1 .. 50000;
    my %visits;
    for (@lines) {
        my ($user, $method, $path) = split;
        push @{ $visits{$user} }, { method => lc $method, path => $1, size => $2 } if $path =~ /^(.*)\?size=(\d+)/;
    }
    print length(join "\n", map { join ",", $_, map { $_->{path} } @{ $visits{$_} } } sort keys %visits), "\n";
}
