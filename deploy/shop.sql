-- What the source of compose.yaml starts with.
CREATE TABLE orders (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    item text NOT NULL,
    placed timestamptz NOT NULL DEFAULT now()
);
INSERT INTO orders (item) VALUES ('tea'), ('cups');
