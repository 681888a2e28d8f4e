"""One reader for each format. All yield :class:`densedet.data.labels.Labels`."""
