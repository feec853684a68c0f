def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def say(session, *texts, **options):
    return [session.append(user(text), **options) for text in texts]


def texts(found):
    """Of messages, or of entries."""
    return [getattr(each, "payload", each)["content"] for each in found]
