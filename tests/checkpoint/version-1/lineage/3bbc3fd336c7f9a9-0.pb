
3bbc3fd336c7f9a9}I	