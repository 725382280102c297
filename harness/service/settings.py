"""Setting Django up for one workspace. Call `configure` before importing any module that has a model."""

import io
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import dj_database_url
import django
import filelock
from django.conf import settings
from django.core.management import call_command
from django.core.management.utils import get_random_secret_key
from django.db import Error as DatabaseError
from django.db import connection
from django.db.migrations.loader import MigrationLoader

from harness.contest.store.contest import read_contest
from harness.contest.store.workspace import Store
from harness.core.errors import HarnessError, UsageError
from harness.host.atomic_file import write_atomically

LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")
PRIVATE_FOLDER, DATABASE_FILE, SQLITE_FILE = Path(".kh", "service"), "database-url", "db.sqlite3"
REQUEST_BYTES = 8 << 20
"""Room for the largest entry, even when JSON spells each of its letters as an escape."""
_POSTGRES = "django.db.backends.postgresql"
_CONTRIB_APPS = ("admin", "auth", "contenttypes", "sessions", "messages", "staticfiles")
_MIDDLEWARE = (
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "harness.service.middleware.Doorkeeper",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
)
_RATE_COUNTERS = {
    "BACKEND": "django.core.cache.backends.locmem.LocMemCache",
    "OPTIONS": {"MAX_ENTRIES": 100_000},
}
_ADMIN_TEMPLATES = {
    "BACKEND": "django.template.backends.django.DjangoTemplates",
    "APP_DIRS": True,
    "OPTIONS": {
        "context_processors": [
            "django.template.context_processors.request",
            "django.contrib.auth.context_processors.auth",
            "django.contrib.messages.context_processors.messages",
        ]
    },
}
_LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"timed": {"format": "%(asctime)s %(message)s", "datefmt": "%Y-%m-%d %H:%M:%S"}},
    # Scripts poll /healthz while the server starts, and each 503 would be logged as an error.
    "filters": {"expected": {"()": lambda: lambda record: getattr(record, "status_code", None) != 503}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "timed", "filters": ["expected"]}},
    "root": {"handlers": ["stderr"], "level": "ERROR"},
    "loggers": {
        "harness": {"level": "INFO"},
        "django": {"handlers": [], "level": "ERROR"},
        # Waitress warns when it stops taking connections, but also whenever a request waits for a thread.
        "waitress": {"level": "WARNING"},
        "waitress.queue": {"level": "ERROR"},
    },
}


def private_folder(root: Path) -> Path:
    """For the database and the secrets. Git ignores it, and only its owner can look inside."""
    if not root.is_dir():
        raise UsageError(f"There is no workspace '{root}'. kh init makes one.")
    folder = Store(root).private_folder() / PRIVATE_FOLDER.name
    folder.mkdir(mode=0o700, exist_ok=True)
    # A restored backup may have lost the mode.
    folder.chmod(0o700)
    return folder


def last_database(root: Path) -> str | None:
    """The last database used, if any. Raises if its file is gone, since SQLite would create an empty one."""
    folder = root / PRIVATE_FOLDER
    last = (folder / DATABASE_FILE).read_text().strip() if (folder / DATABASE_FILE).exists() else None
    if last == "sqlite" and not (folder / SQLITE_FILE).exists():
        raise UsageError(
            f"The database {folder / SQLITE_FILE} is missing. Give a copy that name, or use kh restore. "
            "To start again with no accounts or jobs, delete its folder."
        )
    return last


def configure(root: Path, database: str | None = None, host: str = "127.0.0.1") -> None:
    """Also brings the database up to date. `database` is remembered, and None means the last one used."""
    folder, url = private_folder(root), read_contest(root).hosting.url
    is_secure = bool(url and url.startswith("https://"))
    # `kh token` may run while the server starts.
    with filelock.FileLock(folder / "setup.lock"):
        last = last_database(root)
        database = database or last or "sqlite"
        settings.configure(
            KH_ROOT=root.resolve(),
            SECRET_KEY=_secret_key(folder / "secret-key"),
            DATABASES={"default": _database(database, folder.resolve())},
            ALLOWED_HOSTS=_allowed_hosts(host, url),
            CSRF_TRUSTED_ORIGINS=[url] if url else [],
            CSRF_FAILURE_VIEW="harness.service.pages.rendering.csrf_failure",
            CSRF_COOKIE_SECURE=is_secure,
            SESSION_COOKIE_SECURE=is_secure,
            SECURE_HSTS_SECONDS=86400 if is_secure else 0,
            DATA_UPLOAD_MAX_MEMORY_SIZE=REQUEST_BYTES,
            FILE_UPLOAD_MAX_MEMORY_SIZE=REQUEST_BYTES,
            INSTALLED_APPS=[
                *(f"django.contrib.{name}" for name in _CONTRIB_APPS),
                *("django_ace", "harness.service", "harness.service.pages"),
            ],
            MIDDLEWARE=_MIDDLEWARE,
            CACHES={"default": _RATE_COUNTERS},
            TEMPLATES=[_ADMIN_TEMPLATES],
            ROOT_URLCONF="harness.service.urls",
            STATIC_URL="/static/",
            WHITENOISE_USE_FINDERS=True,
            AUTH_USER_MODEL="service.Account",
            AUTHENTICATION_BACKENDS=["harness.service.accounts.PasswordOrToken"],
            AUTH_PASSWORD_VALIDATORS=[
                {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
                for name in ("MinimumLength", "CommonPassword")
            ],
            LOGIN_URL="login",
            LOGIN_REDIRECT_URL="/",
            DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
            TIME_ZONE="UTC",
            USE_I18N=False,
            LOGGING=_LOGGING,
        )
        django.setup()
        _migrate()
        write_atomically(folder / DATABASE_FILE, database)


def _secret_key(path: Path) -> str:
    if not path.exists():
        write_atomically(path, get_random_secret_key())
    return path.read_text()


def _allowed_hosts(host: str, url: str | None) -> list[str]:
    """On loopback, refusing other host names protects against DNS rebinding from a malicious web page."""
    if url is None and host not in LOOPBACK_NAMES:
        return ["*"]
    names = (*LOOPBACK_NAMES, host, *([str(urlsplit(url).hostname)] if url else []))
    return [f"[{name}]" if ":" in name else name for name in names]


def _database(url: str, folder: Path) -> dict[str, Any]:
    if url == "sqlite":
        # With a write-ahead log, no reader waits for a writer. FULL makes a commit survive a power cut.
        pragmas = "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA cache_size=64"
        options = {"transaction_mode": "IMMEDIATE", "timeout": 30, "init_command": pragmas}
        # Each of the server's threads keeps its connection, which is why the cache of each is small.
        place = {"ENGINE": "django.db.backends.sqlite3", "NAME": folder / SQLITE_FILE}
        return place | {"OPTIONS": options, "CONN_MAX_AGE": None}
    try:
        parsed: dict[str, Any] = dict(dj_database_url.parse(url, conn_health_checks=True))
    except ValueError:
        parsed = {}
    if parsed.get("ENGINE") != _POSTGRES or not parsed["NAME"]:
        raise UsageError("--database takes postgresql://USER:PASSWORD@HOST:PORT/NAME, or the word sqlite.")
    parsed["OPTIONS"] = {"connect_timeout": 10, **parsed.get("OPTIONS", {})}
    parsed["OPTIONS"]["pool"] = {"min_size": 2, "max_size": 24, "timeout": 10}
    return parsed


def _migrate() -> None:
    try:
        # Connect directly first, because the pool would hide the reason for a failure.
        with connection.wrap_database_errors:
            connection.Database.connect(**connection.get_connection_params()).close()
        loader = MigrationLoader(connection)
        if unknown := sorted(loader.applied_migrations.keys() - loader.disk_migrations.keys()):
            raise HarnessError(
                f"A later kernel-harness wrote this database: it has the migration {'.'.join(unknown[0])}. "
                "Install that release again, or restore a backup."
            )
        if loader.disk_migrations.keys() - loader.applied_migrations.keys():
            call_command("migrate", interactive=False, skip_checks=True, stdout=io.StringIO())
    except DatabaseError as error:
        raise HarnessError(f"Cannot use the database: {' '.join(str(error).split()).rstrip('.')}.") from None
