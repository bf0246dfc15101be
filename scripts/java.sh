# Source this from the repository root. Finds or installs Java 17 or later, or exits with installation instructions.
has_java() {
  local version
  version=$("${JAVA_HOME:+$JAVA_HOME/bin/}java" -version 2>&1 | sed -n 's/.*version "\([0-9]*\).*/\1/p') || return 1
  [ "${version:-0}" -ge 17 ]
}

if ! has_java && [ ! -d .tools/java ]; then
  if command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$PWD/.tools/java" --channel conda-forge 'openjdk=25' || true
  elif command -v apt-get >/dev/null && [ "$(id -u)" -eq 0 ]; then
    { apt-get update -qq && apt-get install -qq --yes default-jre-headless; } || true
  fi
fi
if ! has_java && [ -d .tools/java/lib/jvm ]; then
  export JAVA_HOME="$PWD/.tools/java/lib/jvm"
fi
if ! has_java; then
  echo "error: Spark needs Java 17 or later. Run 'sudo apt-get install default-jre-headless', 'brew install openjdk@25'" \
    "or 'conda install -c conda-forge openjdk=25', and set JAVA_HOME if another Java comes first." >&2
  exit 1
fi
