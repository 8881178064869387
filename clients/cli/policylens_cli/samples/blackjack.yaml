# Blackjack-v1. The dealer's ace is card 1; a usable ace is one that counts as 11.
actions: [stick, hit]
groups:
  - name: hand
    predicates:
      - {text: holding 11 or less, when: player_sum <= 11}
      - {text: holding 12, when: 11 < player_sum <= 12}
      - {text: holding 13 to 16, when: 12 < player_sum <= 16}
      - {text: holding 17 or 18, when: 16 < player_sum <= 18}
      - {text: holding 19 or more, when: player_sum > 18}
  - name: dealer
    predicates:
      - {text: dealer shows an ace, when: dealer_card <= 1}
      - {text: dealer shows 2 to 6, when: 1 < dealer_card <= 6}
      - {text: dealer shows 7 to 10, when: dealer_card > 6}
  - name: ace
    predicates:
      - {text: with a usable ace, when: usable_ace > 0}
      - {text: no usable ace, when: usable_ace <= 0}
