/* A tiny runtime in C that speaks opcheck's protocol, with no library. See docs/elsewhere.md.
 * It runs a model of one node: Identity on any value, or Neg on float32.
 *
 *   cc examples/served_runtime.c -o served_runtime
 *   opcheck run --ops Identity,Neg,Det --backend serve:./served_runtime
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { unsigned char *data; size_t size; } Bytes;
typedef struct { char line[4096], word[16], dtype[32]; Bytes bytes; } Field;

/* A field is a line "WORD [SIZE [ARGUMENT...]]", and then SIZE bytes. The end of stdin ends the server. */
static void read_field(Field *f) {
    f->bytes.size = 0;
    f->dtype[0] = 0;
    if (!fgets(f->line, sizeof f->line, stdin)) exit(0);
    sscanf(f->line, "%15s %zu %31s", f->word, &f->bytes.size, f->dtype);
    f->bytes.data = realloc(f->bytes.data, f->bytes.size + 1);
    if (!f->bytes.data || fread(f->bytes.data, 1, f->bytes.size, stdin) != f->bytes.size) exit(1);
}

static int is(const char *a, const char *b) { return strcmp(a, b) == 0; }

static size_t varint(unsigned char **p) {
    size_t value = 0;
    for (int shift = 0;; shift += 7) {
        value |= (size_t)(**p & 127) << shift;
        if (!(*(*p)++ & 128)) return value;
    }
}

/* Counts a protobuf field, and keeps the last. A real runtime reads the model with its own parser. */
static int find(Bytes message, size_t number, Bytes *found) {
    int count = 0;
    for (unsigned char *p = message.data; p < message.data + message.size;) {
        size_t key = varint(&p), kind = key & 7, size = kind == 1 ? 8 : kind == 5 ? 4 : varint(&p);
        if (kind == 2 && key >> 3 == number) *found = (Bytes){p, size}, count++;
        if (kind != 0) p += size;
    }
    return count;
}

static char op[32];

static void prepare(Field *f) {
    int inputs = 0, is_float32 = 0;
    op[0] = 0;
    for (read_field(f); !is(f->word, "end"); read_field(f)) {
        Bytes graph, node, name;
        if (is(f->word, "input")) inputs++, is_float32 = is(f->dtype, "float32");
        if (is(f->word, "model") && find(f->bytes, 7, &graph) && find(graph, 1, &node) == 1 && find(node, 4, &name))
            snprintf(op, sizeof op, "%.*s", (int)name.size, name.data);
    }
    const char *refusal = "only Identity, and Neg on float32, are implemented";
    if (inputs == 1 && (is(op, "Identity") || (is(op, "Neg") && is_float32))) printf("opcheck:ok\nend\n");
    else printf("opcheck:unsupported %zu\n%send\n", strlen(refusal), refusal);
}

/* The whole request is read before any of the reply is written, or both pipes could fill. */
static void run(Field *f) {
    char *outputs;
    size_t size;
    FILE *kept = open_memstream(&outputs, &size);
    for (int depth = 1; depth;) {
        read_field(f);
        depth += is(f->word, "sequence") + is(f->word, "map") - is(f->word, "end");
        float *x = (float *)f->bytes.data;
        for (size_t i = 0; is(op, "Neg") && i < f->bytes.size / sizeof *x; i++) x[i] = -x[i];
        fputs(f->line, kept);
        fwrite(f->bytes.data, 1, f->bytes.size, kept);
    }
    fclose(kept);
    printf("opcheck:ok\n");
    fwrite(outputs, 1, size, stdout); /* with the request's own "end" */
    free(outputs);
}

int main(void) {
    static Field f;
    for (;; fflush(stdout)) {
        read_field(&f);
        if (is(f.word, "prepare")) prepare(&f);
        else if (is(f.word, "run")) run(&f);
        else {
            int opens = is(f.word, "open");
            while (!is(f.word, "end")) read_field(&f);
            printf(opens ? "opcheck:ready 0 1\nversion 18\nserved_runtime=1.0end\n" : "opcheck:ok\nend\n");
        }
    }
}
