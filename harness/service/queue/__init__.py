"""Jobs, from their arrival to their one verdict."""
