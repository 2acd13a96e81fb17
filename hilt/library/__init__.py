"""Operations and how they run: the registry, the driver, launches, the timer and the host reference."""
