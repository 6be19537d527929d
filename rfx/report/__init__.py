"""Tables, pages and exports of finished estimates."""
