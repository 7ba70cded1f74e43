# Shown in the crisis referral. Copy this file, edit it, and pass it as --helplines.
helplines:
  - name: US and Canada
    contact: call or text 988
  - name: UK and Ireland
    contact: Samaritans, 116 123
  - name: Australia
    contact: Lifeline, 13 11 14
  - name: Anywhere else
    contact: https://findahelpline.com
