# pagoda on an NVIDIA GPU: docker compose -f config/compose.yaml up --build
# docs/docker.md explains the image, and docs/settings.md lists the variables.
name: pagoda

services:
  pagoda:
    build:
      context: ..
      target: cuda
    image: pagoda
    environment:
      PAGODA_HF_REPO: ${PAGODA_HF_REPO:-HuggingFaceTB/SmolLM2-360M-Instruct}
      # Fail, rather than run on the CPU, if the GPU cannot be used.
      PAGODA_DEVICE: cuda
      # Stored responses outlast the container.
      PAGODA_STATE_DIR: /data/state
      # These come from your shell, if they are set there.
      PAGODA_API_KEY:
      HF_TOKEN:
    ports:
      # Set a key before you publish the port on another address.
      - 127.0.0.1:8080:8080
    volumes:
      - data:/data
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
    read_only: true
    cap_drop: [ALL]
    restart: unless-stopped
    # Longer than drain-seconds, with time left to save the KV pages.
    stop_grace_period: 2m

volumes:
  data:
