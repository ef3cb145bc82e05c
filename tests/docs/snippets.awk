# Turns the C++ blocks of the manual into one program. The blocks of a page run in order, in one
# function. A block that starts with `struct` stands before that function.
function end_page() {
  if (body == "") return
  pages++
  printf "namespace page%d {\n%svoid run() {\n%s}\n}\n", pages, types, body
  types = body = ""
}
BEGIN { print "#include <iostream>\n#include <nadaraya/nadaraya.hpp>\nnamespace nw = nadaraya;" }
FNR == 1 { end_page() }
/^```cpp$/ { inside = 1; first = 1; next }
/^```$/ { inside = 0 }
!inside || /^#include|^namespace nw/ { next }
{
  if (first) is_type = /^struct/
  line = sprintf("#line %d \"%s\"\n%s\n", FNR, FILENAME, $0)
  if (is_type) types = types line; else body = body line
  first = 0
}
END {
  end_page()
  print "int main() {"
  for (i = 1; i <= pages; i++) printf "  page%d::run();\n", i
  print "  return " (pages == 0) ";\n}"
}
