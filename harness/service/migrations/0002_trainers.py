from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("service", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="account",
            name="is_trainer",
            field=models.BooleanField(
                db_default=False, default=False, editable=False, verbose_name="trainer"
            ),
        ),
        migrations.RemoveField(model_name="job", name="request_sha256"),
    ]
