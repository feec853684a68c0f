"""The calls that only Windows has. The modules one level up choose these there, so nothing else imports them."""
