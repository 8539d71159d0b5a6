/** The Java Paimon release on the class path. The generator is compiled against the newest and asks before it uses a later feature. */
record Release(int major, int minor) {
    static Release parse(String version) {
        String[] parts = version.split("\\.");
        return new Release(Integer.parseInt(parts[0]), Integer.parseInt(parts[1]));
    }

    boolean atLeast(int otherMajor, int otherMinor) {
        return major > otherMajor || major == otherMajor && minor >= otherMinor;
    }

    String database() {
        return "java_" + major + "_" + minor;
    }
}
