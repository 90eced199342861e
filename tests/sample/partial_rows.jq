# Holds reports on partial rows to those on the full rows. Each filter takes [partial, full], and
# gives a line for each claim that is wrong, and "sure" or "unsure" for each row.

def near($a; $b): ($a - $b | fabs) <= 1e-4 * (1e-3 + ($b | fabs));

def expect($holds; $what): if $holds then empty else "wrong: \($what)" end;

# Every key of the full report must be equal, unless the object names it as unknown.
def mismatches($full; $path):
  . as $own
  | if type != ($full | type) then "wrong: \($path) is \(.), not \($full)"
    elif type == "object" then
      ((keys + ($full | keys) | unique) - (.unknown // [])
        - ["unknown", "certain", "listed", "enough", "out_at_least", "mass_at_least", "missing_mass"])[]
      as $key | $own[$key] | mismatches($full[$key]; "\($path).\($key)")
    elif type == "array" then
      range([length, ($full | length)] | max) as $i | $own[$i] | mismatches($full[$i]; "\($path)[\($i)]")
    else expect(if type == "number" then near(.; $full) else . == $full end; "\($path) is \(.), not \($full)")
    end;

def sureness($sure): if $sure then "sure" else "unsure" end;

def sampled:
  .[1] as $full | .[0]
  | sureness(.certain), (select(.certain) | mismatches($full; "row \(.row)")),
    expect(.certain == (.p != null); "row \(.row) p"),
    expect(.kept == null or .kept == $full.kept; "row \(.row) kept"),
    (.row as $row | .top[] | .token as $token | ($full.top[] | select(.token == $token)) as $same
      | .unknown = [select(.p == null) | "p"] | mismatches($same; "row \($row) token \($token)"));

def explained:
  .[1] as $full | .[0] | "row \(.row)" as $row
  | sureness(.certain),
    (del(.top) | mismatches($full | del(.top); $row)),
    (.top[] | .token as $token | ($full.top[] | select(.token == $token)) as $same
      | mismatches($same; "\($row) token \($token)")),
    expect((.enough // infinite) >= ($full.stages[-1].out // 0); "\($row) enough"),
    ([.stages, $full.stages] | transpose[]
      | expect((.[0].out_at_least // 0) <= .[1].out; "\($row) out_at_least"),
        expect((.[0].mass_at_least // 0) <= .[1].mass + 1e-6; "\($row) mass_at_least"));

def compared:
  .[1] as $full | .[0] | select(.type == "row") | "row \(.row)" as $row
  | sureness(.ok != null),
    if .listed_only then
      expect(.ok != false or $full.ok == false; "\($row) fails"),
      expect($full.logit == null or (.logit // 0) <= $full.logit + 1e-3; "\($row) logit"),
      expect(.one_sided <= $full.one_sided; "\($row) one_sided"),
      (.unknown += ["ok", "logit", "kl", "one_sided", "listed_only", "shared_only"] | mismatches($full; $row))
    else mismatches($full; $row) end;

def swept:
  .[1] as $full | .[0] | (.certain or .uncertain == 0) as $sure
  | sureness($sure), (select($sure) | mismatches($full; "row \(.row)"));
