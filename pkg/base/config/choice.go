package config

// A Choice is a switch for which being left out means something else than being off.
type Choice string

// The choices.
const (
	Unset Choice = ""
	On    Choice = "on"
	Off   Choice = "off"
)

// Or reports whether the switch is on, which it is by default if it was left out.
func (c Choice) Or(byDefault bool) bool { return c == On || (c == Unset && byDefault) }

func choice(field func(*draft) *Choice) binding {
	return binding{toggle, one(func(text string) (Choice, error) {
		on, err := parseBool(text)
		if on {
			return On, err
		}
		return Off, err
	}, field).set}
}
