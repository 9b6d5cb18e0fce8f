from shapeline.pipelines.spec.images import image_folders as picture_folders  # noqa # ALIAS
from shapeline.pipelines.spec.images import images_digest as pictures_digest  # noqa # ALIAS
from shapeline.pipelines.spec.images import named_images as named_pictures  # noqa # ALIAS
