package pki

// fingerprintDigits is how much of the server CA's hash is its fingerprint.
const fingerprintDigits = 16

// Fingerprint returns the CA fingerprint of the cluster whose server CA has this hash.
func Fingerprint(caHash string) string { return caHash[:min(len(caHash), fingerprintDigits)] }
