# Turns a man page's or the README's examples into a script, on stdout, and what the script must
# print, in the file that `expected` names. An example is a block with lines that start with "$ ".
function plain(line) {
    if (FILENAME ~ /\.md$/)
        return line
    gsub(/\\f[BIRP]|\\&/, "", line)
    gsub(/\\-/, "-", line)
    gsub(/\\\(aq/, "'", line)
    gsub(/\\\(dq/, "\"", line)
    gsub(/\\\(ha/, "^", line)
    gsub(/\\\(ti/, "~", line)
    gsub(/\\\(ga/, "`", line)
    gsub(/\\e/, "\\", line)
    return line
}

/^\.EX|^```./ { inside = 1; running = continued = 0; next }
/^\.EE|^```$/ { inside = 0; next }
!inside { next }

{ line = plain($0) }

continued || line ~ /^\$ / {
    if (!continued) {
        line = substr(line, 3)
        # Marks each command's place in the output, and leaves $? as it was.
        print "status=$?; echo '# line " FNR "'; (exit $status)"
        print "# line " FNR >expected
    }
    print line
    running = 1
    continued = line ~ /[\\|]$/
    next
}

running { print line >expected }
