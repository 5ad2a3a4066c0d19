"""The table importer: from a user's CSV, workbook or JSON file to a slot-filling domain."""
