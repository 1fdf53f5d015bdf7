package health

// CrashLoops is in every message about a crash loop, also in the status text that systemd shows.
const CrashLoops = "does not stay up"
