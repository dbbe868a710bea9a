"""What each figure is called and what it means, in the order in which they are shown."""

FIGURES = {
    "peak_exact": "Share whose strongest beam is the true one",
    "peak_within_2": "Share whose strongest beam is within two of the true one",
    "beam_loss_db": "Power lost by aiming with the generated channel's best beam (dB)",
    "beam_score": "Energy score of the beam profile; rewards both aim and variety",
    "gain_error_db": "Mean error of a user's gain (dB)",
    "gain_score_db": "Energy score of the gain (dB)",
    "coverage_agreement": "Share of positions that agree on whether there is a path",
    "coverage_share": "Share of positions with a path",
    "detector_auc": "How well a classifier tells generated from real: 0.5 not at all, 1 always",
    "detector_auc_with_gain": "The same, when the classifier also sees the gain",
    "copies": "Share that repeat a measured channel",
    "gain_distance_db": "Distance between the distributions of gain (dB)",
    "spectral_efficiency_distance": "The same for spectral efficiency at 10 dB (bit/s/Hz)",
    "effective_rank_distance": "The same for effective rank",
    "angular_spread_distance_deg": "The same for angular spread (degrees)",
    "delay_spread_distance_ns": "The same for delay spread (ns)",
    "delay_spread_distance_taps": "The same for delay spread (taps)",
    "fingerprint_distance": "Distance between how often each codebook beam is best, 0 to 1",
    "coherence_distance": "Worst distance between the frequency correlations, 0 to 1",
    "delay_profile_distance": "Distance between the mean delay profiles, 0 to 1",
}

QUANTITIES = {
    "gain_db": "Gain (dB)",
    "spectral_efficiency": "Spectral efficiency (bit/s/Hz)",
    "effective_rank": "Effective rank",
    "angular_spread_deg": "Angular spread (degrees)",
    "delay_spread_ns": "Delay spread (ns)",
    "delay_spread_taps": "Delay spread (taps)",
}
