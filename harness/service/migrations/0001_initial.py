import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import harness.service.models


class Migration(migrations.Migration):
    initial = True

    operations = [
        migrations.CreateModel(
            name="Invitation",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "code",
                    models.CharField(
                        default=harness.service.models.new_code, editable=False, max_length=40, unique=True
                    ),
                ),
                ("note", models.CharField(blank=True, help_text="Who it is for.", max_length=300)),
                ("uses_left", models.PositiveIntegerField(default=1)),
            ],
        ),
        migrations.CreateModel(
            name="Machine",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=200, unique=True)),
                ("device", models.CharField(blank=True, max_length=200)),
                ("trouble", models.TextField(blank=True, help_text="Why it takes no jobs.")),
                (
                    "paused",
                    models.BooleanField(default=False, help_text="Finish its jobs, and give it no more."),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Team",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=64, validators=[harness.service.models.validate_name])),
                ("folded_name", models.TextField(editable=False, unique=True)),
                (
                    "join_code",
                    models.CharField(default=harness.service.models.new_code, max_length=40, unique=True),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Account",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("password", models.CharField(max_length=128, verbose_name="password")),
                ("last_login", models.DateTimeField(blank=True, null=True, verbose_name="last login")),
                (
                    "username",
                    models.CharField(
                        max_length=64,
                        unique=True,
                        validators=[harness.service.models.validate_name],
                        verbose_name="name",
                    ),
                ),
                (
                    "is_organiser",
                    models.BooleanField(
                        default=False,
                        help_text="Sees everything, and can run any code on the judging machines.",
                        verbose_name="organiser",
                    ),
                ),
                (
                    "ban_reason",
                    models.CharField(blank=True, help_text="Banned, unless this is empty.", max_length=300),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                (
                    "team",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="members", to="service.team"
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Token",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("label", models.CharField(blank=True, max_length=64)),
                ("sha256", models.CharField(editable=False, max_length=64, unique=True)),
                ("signs_in", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("revoked_at", models.DateTimeField(blank=True, null=True)),
                (
                    "account",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="tokens",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Job",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("kind", models.CharField(max_length=16)),
                ("mode", models.CharField(max_length=16)),
                ("problem", models.TextField()),
                ("name", models.CharField(blank=True, max_length=100)),
                ("file_name", models.CharField(blank=True, max_length=100)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("waiting", "Waiting"),
                            ("running", "Running"),
                            ("storing", "Storing"),
                            ("done", "Done"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="waiting",
                        max_length=16,
                    ),
                ),
                ("turn", models.BigIntegerField()),
                ("key", models.CharField(max_length=100, null=True)),
                ("request_sha256", models.CharField(max_length=64)),
                ("source_sha256", models.CharField(max_length=64)),
                ("arrived_at", models.DateTimeField()),
                ("submitted_at", models.DateTimeField()),
                ("finished_at", models.DateTimeField(null=True)),
                ("reason", models.CharField(blank=True, max_length=300)),
                ("machine", models.CharField(blank=True, max_length=200)),
                ("starts", models.PositiveIntegerField(default=0)),
                ("failed_on", models.JSONField(default=list)),
                ("verdict", models.CharField(blank=True, max_length=32)),
                ("score_us", models.FloatField(null=True)),
                ("outline_sha256", models.CharField(blank=True, db_index=True, max_length=64)),
                ("notices", models.JSONField(default=list)),
                ("notes", models.JSONField(default=list)),
                ("error", models.TextField(blank=True)),
                ("answer_json", models.TextField(blank=True)),
                ("request_json", models.TextField()),
                (
                    "account",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="jobs",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "copy_of",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="copies",
                        to="service.job",
                    ),
                ),
                (
                    "team",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="jobs", to="service.team"
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["state", "turn", "id"], name="service_job_state_935c45_idx"),
                    models.Index(fields=["turn", "starts"], name="service_job_turn_248c26_idx"),
                    models.Index(fields=["team", "turn"], name="service_job_team_id_233553_idx"),
                    models.Index(fields=["team", "state"], name="service_job_team_id_5912af_idx"),
                    models.Index(fields=["team", "arrived_at"], name="service_job_team_id_28e910_idx"),
                    models.Index(fields=["team", "name"], name="service_job_team_id_ddaa6e_idx"),
                ],
                "constraints": [models.UniqueConstraint(fields=("account", "key"), name="one_job_for_a_key")],
            },
        ),
    ]
