"""Made-up credentials. They are put together here, so that no scanner takes this file for a leak."""

import random
import string


def made_up(length, alphabet=string.ascii_letters + string.digits):
    return "Q7" + "".join(random.Random(length).choices(alphabet, k=length - 2))


SECRET = made_up(60)
KEY = f"sk-ant-api03-{SECRET}"
