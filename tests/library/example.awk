# Prints a man page's example that holds the text `with`, or with `after=1` the one that follows.
/^\.EX/ { inside = 1; block = ""; next }
/^\.EE/ {
    inside = 0
    if (found || (index(block, with) && !after)) {
        printf "%s", block
        exit
    }
    found = index(block, with)
}
inside {
    gsub(/\\&/, "")
    gsub(/\\-/, "-")
    gsub(/\\e/, "\\")
    block = block $0 "\n"
}
