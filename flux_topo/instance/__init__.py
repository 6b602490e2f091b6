"""Talk to a running Flux instance, and what runs inside one: seeding and the frobnicator."""
