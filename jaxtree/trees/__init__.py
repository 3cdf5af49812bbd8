"""Forests, their vocabularies, and the schedules that the recursion runs on."""
