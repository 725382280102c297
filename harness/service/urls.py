"""Every route. docs/hosting.md says who may use each."""

from django.contrib import admin
from django.contrib.auth.views import LogoutView
from django.urls import include, path

from harness.core import wire
from harness.service.api import health, kernelgym, popcorn, v1
from harness.service.pages import account_views, board_views, client, job_views, rendering

urlpatterns = [
    path(f"{wire.PREFIX[1:]}/", include(v1)),
    path("admin/", admin.site.urls),
    *health.urlpatterns,
    *kernelgym.urlpatterns,
    *popcorn.urlpatterns,
    path("", board_views.home, name="home"),
    path("problems/<path:name>", board_views.problem, name="problem"),
    path("authors/<name>", board_views.author, name="author"),
    path("entries/<key>/<author>/<name>", board_views.entry, name="entry"),
    path("entries/<key>/<author>/<name>/source", board_views.download, name="download"),
    path("jobs", job_views.history, name="history"),
    path("jobs/<int:job_id>", job_views.job, name="job"),
    path("jobs/<int:job_id>/panel", job_views.panel, name="panel"),
    path("jobs/<int:job_id>/source", job_views.download, name="job-download"),
    path("sign-up", account_views.SignUp.as_view(), name="signup"),
    path("sign-in", account_views.SignIn.as_view(), name="login"),
    path("sign-out", LogoutView.as_view(next_page="home"), name="logout"),
    path("account", account_views.account, name="account"),
    path("account/tokens", account_views.new_token, name="new-token"),
    path("account/tokens/<int:token_id>/revoke", account_views.revoke_token, name="revoke-token"),
    path("account/team", account_views.join_team, name="join-team"),
    path("account/join-code", account_views.renew_join_code, name="renew-join-code"),
    path("account/password", account_views.change_password, name="password"),
    *([path(f"client/{client.WHEEL_NAME}", client.download, name="client")] if client.WHEEL_NAME else []),
    *popcorn.last_urlpatterns,
]
handler404, handler500 = rendering.handler404, rendering.handler500
