"""Serves requests that each compile a template. Needs flask."""

from flask import Flask, render_template_string, request
app = Flask(__name__); seen = []
def remember(user): seen.append({"user": user, "agent": str(request.headers) * 4})
@app.route("/u/<name>")
def user(name):
    remember(name)
    return render_template_string("{% for i in range(20) %}<b>{{n}} {{i}}</b>{% endfor %}", n=name)
c = app.test_client()
for i in range(700): c.get(f"/u/{i}")
