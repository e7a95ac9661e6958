FROM localhost/sqlite
COPY . /app
CMD ["/app/start"]
