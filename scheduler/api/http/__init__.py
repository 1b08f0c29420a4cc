"""What every route needs: routing, access, limits and OpenAPI."""
