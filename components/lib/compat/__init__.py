"""Opens what earlier releases stored, by upgrading it on loading. No other code knows an older format version."""
