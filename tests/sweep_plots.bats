#!/usr/bin/env bats
# A sweep's plots.
load common
load sweep

@test "--plot keeps text as text, and refuses at once what it cannot draw" {
    echo 1 2 >row
    echo 0 >$'<a&\1\xff'
    sweep --ban $'@<a&\1\xff|1' --plot plot.svg row >/dev/null
    contains "$(cat plot.svg)" '>@&#60;a&#38;&#65533;&#65533;<'
    refuses '--temp, --top-k and --min-p all vary' sweep --temp 1,2 --top-k 1,2 --min-p 0,1 --plot x.svg row
    refuses 'needs a flag with a list' sweep --temp 1 --plot x.svg row
    refuses 'at most 1000 values of --top-k' sweep --top-k 0:1000 --plot x.svg row
    refuses '--per-row' sweep --temp 1,2 --per-row --plot x.svg row
    refuses 'no/x.svg: No such file' sweep --temp 1,2 --plot no/x.svg row
    same "$(echo x*)" 'x*'
}
