"""Adding members to a team's store and removing them, with their database roles."""

import secrets
from typing import cast

from moorage.core.errors import InvalidInput, NotFound, Refused
from moorage.store import members, tables
from moorage.store.database import Database, Transaction
from moorage.store.members import Member
from moorage.store.postgres import team_rules
from moorage.store.postgres.transaction import PostgresTransaction

_LONGEST_NAME = 63  # bytes, beyond which PostgreSQL cuts a role's name short
_RULES_TABLES = ("members", "session_owners", "moorage_format", "search")
# Each is a condition on `pg_roles r`, with what it would let a member do. A member can become any role they are in.
_TOO_POWERFUL = {
    "pg_has_role(r.oid, (SELECT relowner FROM pg_class WHERE oid = regclass 'sessions'), 'MEMBER')": "owns the store",
    "EXISTS (SELECT FROM pg_roles g WHERE pg_has_role(r.oid, g.oid, 'MEMBER') AND (g.rolsuper OR g.rolbypassrls"
    " OR g.rolcreaterole OR g.rolreplication OR g.rolname ~ '^pg_.*_server_'))": "administers the server",
}
_WAYS_AROUND = _TOO_POWERFUL | {
    "EXISTS (SELECT FROM pg_roles g, pg_class c WHERE pg_has_role(r.oid, g.oid, 'MEMBER') AND c.relkind = 'r'"
    " AND c.relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = regclass 'sessions')"
    " AND (has_table_privilege(g.oid, c.oid, 'TRUNCATE, TRIGGER')"
    " OR has_schema_privilege(g.oid, c.relnamespace, 'CREATE')))": "has wider rights to the store through a group",
}


def add(database: Database, member: Member) -> str | None:
    """Add or change a member, setting up the rules if need be. Return the password of their role if it is new."""
    for name in (member.name, member.role):
        if not (0 < len(name.encode(errors="replace")) <= _LONGEST_NAME and name.isprintable()):
            raise InvalidInput(f"{name!r:.80} cannot name a member", hint=f"Use up to {_LONGEST_NAME} printable bytes.")
    with database.write() as transaction:
        postgres = _as_owner(transaction)
        _refuse_other_tables(postgres)
        password, role = None, transaction.value("SELECT quote_ident(?)", member.role)
        if not transaction.value("SELECT 1 FROM pg_roles WHERE rolname = ?", member.role):
            if not transaction.value("SELECT rolsuper OR rolcreaterole FROM pg_roles WHERE rolname = current_user"):
                hint = f"Nothing was changed. Ask an administrator to run `CREATE ROLE {role} LOGIN`, and try again."
                raise Refused(f"there is no role {member.role}, and yours may not create roles", hint=hint)
            password = secrets.token_hex(16)
            postgres.script(f"CREATE ROLE {role} LOGIN PASSWORD '{postgres.hashed_password(member.role, password)}'")
        _refuse_if_rules_would_not_bind(transaction, member.role, list(_TOO_POWERFUL))
        team_rules.install(postgres)
        sql = "SELECT name, role FROM members WHERE (name = ?) != (role = ?)"
        for name, other_role in transaction.rows(sql, member.name, member.role):
            raise Refused(f"{name} is a member with the role {other_role}", hint="Remove that member first.")
        transaction.execute(
            "INSERT INTO members (role, name, projects) VALUES (?, ?, CAST(? AS TEXT[]))"
            " ON CONFLICT (role) DO UPDATE SET projects = excluded.projects",
            *(member.role, member.name, member.projects),
        )
        team_rules.grant(postgres, role)
        _refuse_if_rules_would_not_bind(transaction, member.role, list(_WAYS_AROUND))
    return password


def remove(database: Database, name: str) -> Member:
    """Take away a member's access. Their sessions and their role stay."""
    with database.write() as transaction:
        postgres = _as_owner(transaction)
        member = next((one for one in members.everyone(transaction) if one.name == name), None)
        if member is None:
            raise NotFound(f"there is no member {name!r:.80}", hint="`moorage members list` names them.")
        transaction.execute("DELETE FROM members WHERE name = ?", name)
        for (role,) in transaction.rows("SELECT quote_ident(rolname) FROM pg_roles WHERE rolname = ?", member.role):
            postgres.script(team_rules.revoking(postgres.schema, role))
    return member


def _as_owner(transaction: Transaction) -> PostgresTransaction:
    members.refuse(transaction, "add or remove members")
    transaction.lock("format")
    return cast(PostgresTransaction, transaction)


def _refuse_other_tables(transaction: PostgresTransaction) -> None:
    """The rules cover a whole schema, and so would lock another program out of its own tables."""
    ours = {*tables.layout(), *tables.LEFT_OUT, *_RULES_TABLES}
    if others := sorted(team_rules.tables_of(transaction).keys() - ours):
        hint = "Nothing was changed. Keep the store in a schema of its own."
        raise Refused(f"the store's schema also has the table {others[0]}", hint=hint)


def _refuse_if_rules_would_not_bind(transaction: Transaction, role: str, conditions: list[str]) -> None:
    for condition in conditions:
        if transaction.value(f"SELECT {condition} FROM pg_roles r WHERE rolname = ?", role):
            hint = "Nothing was changed. Give this person a plain role of their own, with --role."
            raise Refused(f"no rule would bind the role {role}, which {_WAYS_AROUND[condition]}", hint=hint)
