from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("service", "0002_trainers")]

    operations = [
        migrations.AddField("job", "is_check", models.BooleanField(db_default=False)),
        migrations.AddField("job", "tool", models.CharField(blank=True, db_default="", max_length=16)),
        migrations.CreateModel(
            "CounterReport",
            [
                (
                    "job",
                    models.OneToOneField("service.job", models.CASCADE, primary_key=True, serialize=False),
                ),
                ("ncu_rep", models.BinaryField()),
            ],
        ),
    ]
