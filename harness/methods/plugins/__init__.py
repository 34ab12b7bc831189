"""Users' own methods: loading them, adapting them, and knowing their code."""
