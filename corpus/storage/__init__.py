"""What `Store` is made of: the database, its layout, versioned artefacts and maintenance."""
