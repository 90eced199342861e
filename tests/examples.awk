# Turns a page's examples into a script, on stdout, and what the script must print, in the file that
# `expected` names. An example is a block with lines that start with "$ ".
/^```./ { inside = 1; running = continued = 0; next }
/^```$/ { inside = 0; next }
!inside { next }

continued || /^\$ / {
    if (!continued) {
        $0 = substr($0, 3)
        # Marks each command's place in the output, and leaves $? as it was.
        print "status=$?; echo '# line " FNR "'; (exit $status)"
        print "# line " FNR >expected
    }
    print
    running = 1
    continued = /[\\|]$/
    next
}

running { print >expected }
