/* Requests to the hub, on libcurl, with retries. Redirects are followed here and not by libcurl, so
 * that one rule decides where the token goes: to the endpoint's scheme, host and port alone. */
#ifndef PARE_STORE_HTTP_H
#define PARE_STORE_HTTP_H

#include "store/hub_progress.h"
#include "store/hub_settings.h"

struct http_request {
    const char *path; /* below the endpoint, escaped */
    /* Takes each byte of the body once, in order, across retries. NULL asks for headers alone. */
    pare_status (*receive)(void *user, const void *data, size_t size);
    void *user;
    uint64_t offset; /* the first byte wanted */
    uint64_t size;   /* of the whole body if known, so that an early end is retried; else 0 */
    bool no_retries;
};

/* The headers that matter. An absent one is empty. */
struct http_response {
    long code; /* 0 if no server answered */
    char etag[160], length[24];
    char error_code[64]; /* the hub's name for a refusal */
};

struct http;

/* Both arguments must outlive the client. */
pare_status http_open(struct http **http, const struct hub_settings *settings,
                      struct hub_progress *progress);
void http_close(struct http *http);

/* Fails unless the answer is a success; `response` is filled either way. */
pare_status http_fetch(struct http *http, struct http_response *response,
                       const struct http_request *request);

/* Percent-encodes all but unreserved characters and those in `keep`. */
pare_status http_escape(char escaped[static PATH_MAX], const char *text, const char *keep);

#endif
