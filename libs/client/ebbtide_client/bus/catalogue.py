"""Which messages of facts.proto are facts."""

from ebbtide_client import facts as pb


def fact_names() -> list[str]:
    """All but a commit, and those that are only a field of another. A decision's fields are facts too."""
    messages = pb.DESCRIPTOR.message_types_by_name
    pieces = {
        field.message_type.name
        for name, message in messages.items()
        if name != pb.Decision.DESCRIPTOR.name
        for field in message.fields
        if field.message_type
    }
    return [name for name in messages if name not in pieces and name != pb.Commit.DESCRIPTOR.name]
