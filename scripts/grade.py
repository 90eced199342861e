#!/usr/bin/env python3
"""A scorer for `sample sweep --score`: whether the text has the answer, a regular expression."""

import json
import re
import sys

for line in sys.stdin:
    item = json.loads(line)
    found = re.search(rf"\b({item['answer']})\b", item["text"], re.IGNORECASE)
    print(json.dumps({"accuracy": int(found is not None)}))
