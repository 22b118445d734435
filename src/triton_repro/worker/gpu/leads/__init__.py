"""Watches an audit for leads: what may be why a program's check fails. model/lead.py lists the kinds."""
