# Turns the C++ blocks of the manual into one program. The blocks of a page run in order, in one
# function. A block that starts with `struct` stands before that function, and one that starts
# with "// At global scope" there. A text block that follows a C++ block directly is what that one
# prints, and is copied to the file `expected`.
function end_page() {
  if (body == "") return
  pages++
  printf "namespace page%d {\n%svoid run() {\n%s}\n}\n", pages, types, body
  types = body = ""
}
BEGIN { print "#include <iostream>\n#include <nadaraya/nadaraya.hpp>\nnamespace nw = nadaraya;" }
FNR == 1 { end_page() }
/^```cpp$/ { inside = 1; first = 1; next }
/^```text$/ && FNR == code_end + 2 { is_output = 1; next }
/^```$/ { if (inside) code_end = FNR; inside = is_output = 0 }
is_output { print > expected }
!inside || /^#include|^namespace nw/ { next }
{
  if (first) { is_type = /^struct/; is_global = /^\/\/ At global scope/ }
  line = sprintf("#line %d \"%s\"\n%s\n", FNR, FILENAME, $0)
  if (is_global) printf "%s", line; else if (is_type) types = types line; else body = body line
  first = 0
}
END {
  end_page()
  print "int main() {"
  for (i = 1; i <= pages; i++) printf "  page%d::run();\n", i
  print "  return " (pages == 0) ";\n}"
}
