"""Keeps out whoever lacks the token, and every other site in the same browser."""

import secrets

from flask import Flask, Response, abort, request

POLICY = (
    "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)


def guard(app: Flask, token: str, port: int) -> None:
    cookie = f"policylens-{port}"  # the ports of a host share its cookies
    app.config["TRUSTED_HOSTS"] = ["127.0.0.1", "localhost"]

    def is_token(given: str) -> bool:
        return secrets.compare_digest(given.encode(errors="replace"), token.encode())

    @app.before_request
    def check() -> None:
        given = request.args.get("token", ""), request.cookies.get(cookie, "")
        if not any(map(is_token, given)):
            abort(403, "open the address that `policylens ui` printed, with its token")
        # A page on another port of this machine would be sent the cookie too.
        if request.method not in ("GET", "HEAD") and request.origin != request.host_url.rstrip("/"):
            abort(403, "only the console's own pages may change anything")

    @app.after_request
    def protect(response: Response) -> Response:
        if is_token(request.args.get("token", "")):
            response.set_cookie(cookie, token, httponly=True, samesite="Strict")
        response.headers.setdefault("Content-Security-Policy", POLICY)
        response.headers.setdefault("Cache-Control", "no-store")
        response.headers["Referrer-Policy"] = "same-origin"
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers["Cross-Origin-Resource-Policy"] = "same-origin"
        return response
