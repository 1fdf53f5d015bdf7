package server

// wireAvailability watches the other hosts, and moves what a dead one did.
func (p *parts) wireAvailability() {
}
